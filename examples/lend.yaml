# A Guaranteed pod cannot be resized, but it can lend. The plain pod below runs on its slack.
apiVersion: slackwater.dev/v1alpha1
kind: ReclamationPolicy
metadata:
  name: archive
spec:
  selector: {matchLabels: {app: archive}}
  warmup: 10m
  resize: {mode: Disabled}
  lend:
    resources: [cpu, memory]
---
apiVersion: v1
kind: Pod
metadata:
  name: archive
  labels: {app: archive}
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
        limits: {cpu: "1", memory: 2Gi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Pod
metadata:
  name: borrower
spec:
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: sum
      image: python:3.13-slim
      command: [python3, -c, "print(sum(range(10**7)))"]
      resources:
        limits:
          slackwater.dev/reclaimed-cpu: "250"  # millicores: 250, not 250m
          slackwater.dev/reclaimed-memory: 128Mi
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
