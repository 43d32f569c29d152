# Counts for ten minutes on lent capacity, which lend.yaml provides. Suspend it, and it counts on afterwards:
#   kubectl patch flashjob count --type=merge -p '{"spec": {"suspend": true}}'
apiVersion: slackwater.dev/v1alpha1
kind: FlashJob
metadata:
  name: count
spec:
  capacity: Reclaimed
  checkpoint:
    interval: 5m  # what a dead node can cost
  template:
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: main
          image: python:3.13-slim
          command:
            - python3
            - -c
            - |
              import time
              for number in range(600):
                  print(number, flush=True)
                  time.sleep(1)
          resources:
            requests: {cpu: 500m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
