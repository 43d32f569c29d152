apiVersion: v1
kind: Service
metadata:
  name: slackwater-webhook
  namespace: slackwater-system
  labels: {app.kubernetes.io/name: slackwater, app.kubernetes.io/component: operator}
spec:
  selector: {app.kubernetes.io/name: slackwater, app.kubernetes.io/component: operator}
  ports:
    - {name: https, port: 443, targetPort: webhook, protocol: TCP}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: slackwater-guard}
webhooks:
  - name: guard.slackwater.dev
    admissionReviewVersions: [v1]
    # No caBundle: the operator writes it, and applying this again leaves it alone.
    clientConfig:
      service: {name: slackwater-webhook, namespace: slackwater-system, path: /guard, port: 443}
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: None
    reinvocationPolicy: IfNeeded  # a later webhook may add a container with a GPU
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, slackwater-system]}
    objectSelector:
      matchExpressions:
        - {key: slackwater.dev/flash-job, operator: DoesNotExist}
    matchConditions:
      - name: holds-a-gpu
        expression: >-
          (object.spec.containers + object.spec.?initContainers.orValue([]))
          .exists(c, 'nvidia.com/gpu' in c.?resources.?limits.orValue({}))
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: slackwater-webhook}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [slackwater-guard]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: slackwater-webhook}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slackwater-webhook}
subjects:
  - {kind: ServiceAccount, name: slackwater-operator, namespace: slackwater-system}
