# A Deployment whose requests follow its use. Its template is never written to.
apiVersion: slackwater.dev/v1alpha1
kind: ReclamationPolicy
metadata:
  name: web
spec:
  selector: {matchLabels: {app: web}}
  warmup: 10m
  resize:
    mode: InPlace
    resources: [cpu, memory]
  containers:
    - {name: server, min: {memory: 128Mi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: python:3.13-slim
          command: [python3, -m, http.server, --directory, /tmp]
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
