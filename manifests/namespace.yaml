apiVersion: v1
kind: Namespace
metadata:
  name: slackwater-system
  labels:
    pod-security.kubernetes.io/enforce: privileged  # for the agent
