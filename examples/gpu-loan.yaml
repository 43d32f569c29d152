# A flash job on the idle memory of another pod's card. Put your own images and commands in both.
# The policy comes first, because a pod gets the GPU guard when it is created.
apiVersion: slackwater.dev/v1alpha1
kind: ReclamationPolicy
metadata:
  name: notebook
spec:
  selector: {matchLabels: {app: notebook}}
  warmup: 10m
  resize: {mode: Disabled}
  lend:
    resources: [gpuMemory]
    gpu:
      maxStall: 30s  # the longest that one of the notebook's allocations waits for borrowers to leave
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  labels: {app: notebook}
spec:
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: main
      image: python:3.13-slim
      command: [sleep, infinity]
      resources:
        limits: {nvidia.com/gpu: 1}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
---
apiVersion: slackwater.dev/v1alpha1
kind: FlashJob
metadata:
  name: sweep
spec:
  capacity: Regular  # for its CPU and host memory
  gpu: {memory: 4Gi}
  template:
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: main
          image: python:3.13-slim
          command: [sh, -c, 'echo "running on $NVIDIA_VISIBLE_DEVICES"']
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
