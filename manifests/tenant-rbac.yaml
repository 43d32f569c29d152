# Whoever may edit or view a namespace may do the same with its policies and flash jobs. Status is left
# out on purpose: the operator trusts it. A job's stored output can be read, as a pod's log can.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slackwater-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - apiGroups: [slackwater.dev]
    resources: [reclamationpolicies, flashjobs]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slackwater-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - apiGroups: [slackwater.dev]
    resources: [reclamationpolicies, flashjobs, flashjoblogs]
    verbs: [get, list, watch]
