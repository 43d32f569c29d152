# The first step: change nothing, and see what could be freed in this namespace.
#   kubectl get reclamationpolicies -o wide
apiVersion: slackwater.dev/v1alpha1
kind: ReclamationPolicy
metadata:
  name: recommend
spec:
  resize:
    resources: [cpu, memory]
