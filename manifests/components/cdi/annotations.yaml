apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: slackwater-cdi-annotations}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A status and a binding can carry annotations into a pod too.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status, pods/binding, bindings]
    # Whoever may run a pod here may run a privileged one. NVIDIA's own pods use such annotations.
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-system, slackwater-system, gpu-operator, nvidia-gpu-operator]
  matchConditions:
    - name: not-from-the-operator
      expression: request.userInfo.username != 'system:serviceaccount:slackwater-system:slackwater-operator'
  variables:
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: after
      expression: object.metadata.?annotations.orValue({})
  validations:
    - expression: >-
        variables.after.all(key, !key.contains('cdi.k8s.io/')
        || key in variables.before && variables.before[key] == variables.after[key])
      message: only Slackwater may give a pod a CDI device by annotation; ask for a loan with a FlashJob
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: slackwater-cdi-annotations}
spec:
  policyName: slackwater-cdi-annotations
  validationActions: [Deny]
