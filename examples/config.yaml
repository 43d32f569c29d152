# For the administrator. These are the defaults, which also hold without this object.
apiVersion: slackwater.dev/v1alpha1
kind: ReclamationConfig
metadata:
  name: default
spec:
  mode: Active
  takeBack:
    throttleFor: 20s
    evictionGrace: 10s
    checkpointDeadline: 2m
