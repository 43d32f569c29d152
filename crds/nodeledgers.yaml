# Generated from src/slackwater/api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeledgers.slackwater.dev
spec:
  group: slackwater.dev
  scope: Cluster
  names:
    kind: NodeLedger
    plural: nodeledgers
    singular: nodeledger
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Reported
      type: date
      jsonPath: .status.reportedAt
    - name: Checkpoints
      type: string
      jsonPath: .status.checkpoints
    - name: GPUs
      type: string
      jsonPath: .status.gpus
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: 'Internal: how the operator and one node''s agent talk. It holds owners'' original requests.'
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the operator grants and asks. CPU is in millicores, and memory in bytes.
            properties:
              formatVersion:
                description: The version of this format.
                type: integer
                enum:
                - 1
              takeBack:
                properties:
                  throttleFor:
                    description: How long borrowers stay throttled below half of their CPU before some are suspended
                      or evicted.
                    maxLength: 32
                    pattern: ^(([0-9]{1,7}(?:\.[0-9]{1,3})?)(ms|s|m|h|d)){1,4}$
                    type: string
                  evictionGrace:
                    description: How long a borrower that is not checkpointed has to end, before it is killed.
                    maxLength: 32
                    pattern: ^(([0-9]{1,7}(?:\.[0-9]{1,3})?)(ms|s|m|h|d)){1,4}$
                    type: string
                  checkpointDeadline:
                    description: How long a checkpoint may take, before the job is killed.
                    maxLength: 32
                    pattern: ^(([0-9]{1,7}(?:\.[0-9]{1,3})?)(ms|s|m|h|d)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be longer than zero
                      rule: self.matches('[1-9]')
                type: object
                description: The cluster's take-back settings.
              owners:
                additionalProperties:
                  description: A pod that is opted in, or that has not yet got its requests back.
                  properties:
                    pod:
                      description: Its namespace and name.
                      type: string
                    strategy:
                      enum:
                      - Conservative
                      - Balanced
                      - Aggressive
                      type: string
                      description: The margin that it keeps.
                    warmupSeconds:
                      description: How long it is measured before anything is taken.
                      type: number
                    resizedAt:
                      description: When a resize was last asked for.
                      format: date-time
                      type: string
                    containers:
                      additionalProperties:
                        description: What is taken from one container.
                        properties:
                          resized:
                            additionalProperties:
                              description: One request that the operator has changed. It is written before the pod
                                is.
                              properties:
                                original:
                                  description: What the owner asked for.
                                  minimum: 0
                                  type: integer
                                asked:
                                  description: What the operator last asked for.
                                  minimum: 0
                                  type: integer
                                prior:
                                  description: 'Until that is seen: the request before it, and asks that got no
                                    answer. Any other value is the owner''s own edit.'
                                  items:
                                    minimum: 0
                                    type: integer
                                  type: array
                              required:
                              - original
                              - asked
                              type: object
                            description: Its changed requests.
                            type: object
                          lends:
                            additionalProperties:
                              description: What a container keeps of one resource that it lends.
                              properties:
                                floor:
                                  description: The least that it keeps, however idle it is.
                                  minimum: 0
                                  type: integer
                              required:
                              - floor
                              type: object
                            description: The resources that it lends.
                            type: object
                          gpu:
                            description: Set if it lends GPU memory.
                            properties:
                              relendAfterSeconds:
                                description: How far back the owner's peak is looked for.
                                type: number
                              maxStallSeconds:
                                description: The deadline of a take-back.
                                type: number
                            required:
                            - relendAfterSeconds
                            - maxStallSeconds
                            type: object
                          inherits:
                            description: Its workload's history covers the warm-up, so it lends without one of its
                              own.
                            type: boolean
                          memoryResizedAt:
                            description: When its memory request was last changed.
                            format: date-time
                            type: string
                        type: object
                      description: Its containers by name.
                      type: object
                  required:
                  - pod
                  - strategy
                  - warmupSeconds
                  - containers
                  type: object
                description: Owners by pod UID.
                type: object
              runs:
                additionalProperties:
                  description: What the agent is to do with one pod of a flash job.
                  properties:
                    job:
                      description: The job's namespace and name.
                      type: string
                    transparent:
                      description: Whether the pod is checkpointed, and not just ended, when it has to leave.
                      type: boolean
                    restoreFrom:
                      description: The image to restore into the pod.
                      maxLength: 64
                      pattern: ^[0-9a-z][-0-9a-z]*$
                      type: string
                    loan:
                      description: The pod's GPU loan.
                      properties:
                        nodeName:
                          description: The card's node.
                          type: string
                        card:
                          description: The card's UUID.
                          type: string
                        ownerContainerId:
                          description: The container whose card it is.
                          type: string
                        memory:
                          description: The loan's size in bytes.
                          minimum: 0
                          type: integer
                      required:
                      - nodeName
                      - card
                      - ownerContainerId
                      - memory
                      type: object
                    stopReason:
                      type: string
                      description: Set when the pod is to be suspended.
                    ended:
                      description: The pod has ended or is gone, and the agent is to confirm that its processes
                        are.
                      type: boolean
                  required:
                  - job
                  - transparent
                  type: object
                description: Pods of flash jobs by UID.
                type: object
              images:
                description: The checkpoint images that are still needed.
                items:
                  maxLength: 64
                  pattern: ^[0-9a-z][-0-9a-z]*$
                  type: string
                type: array
              resizes:
                description: When the latest resizes on this node were asked for. They count towards the cluster's
                  cap.
                items:
                  format: date-time
                  type: string
                type: array
              evictions:
                additionalProperties:
                  format: date-time
                  type: string
                description: The same for evictions of owners, by pod UID.
                type: object
            type: object
            default: {}
          status:
            description: What the agent measured and did.
            properties:
              reportedAt:
                description: When the agent wrote this.
                format: date-time
                type: string
              checkpoints:
                description: Available, or what keeps this node from checkpointing.
                type: string
              gpus:
                description: The number of cards, or what keeps this node from seeing any.
                type: string
              usage:
                additionalProperties:
                  additionalProperties:
                    description: One container's recent use.
                    properties:
                      peak:
                        additionalProperties:
                          minimum: 0
                          type: integer
                        description: The peak of each resource over the warm-up time, rounded up.
                        type: object
                      historySeconds:
                        description: The warm-up that the measurements cover; 0 until they cover it.
                        type: number
                      minutePeak:
                        additionalProperties:
                          minimum: 0
                          type: integer
                        description: The peak of the last minute, rounded up.
                        type: object
                      meanCpu:
                        description: The mean of the last five minutes, rounded up.
                        minimum: 0
                        type: integer
                      starting:
                        description: It is starting up. Unless it is a Job's, its CPU is left out of these figures.
                        type: boolean
                      strain:
                        additionalProperties:
                          type: string
                        description: Where it has lately been throttled or stalled.
                        type: object
                      oomKilled:
                        description: When one of its processes was last killed for lack of memory.
                        format: date-time
                        type: string
                    required:
                    - peak
                    - historySeconds
                    type: object
                  type: object
                description: Owners' use, by pod UID and container.
                type: object
              cards:
                additionalProperties:
                  description: One card whose owner lends GPU memory.
                  properties:
                    ownerContainerId:
                      description: The container that the kubelet gave the card to.
                      type: string
                    peak:
                      description: The recent peak of all use but the borrowers'.
                      minimum: 0
                      type: integer
                    lendable:
                      description: The most that all loans together may be.
                      minimum: 0
                      type: integer
                    reason:
                      type: string
                      description: Why the card is or is not lent.
                  required:
                  - ownerContainerId
                  - peak
                  - lendable
                  - reason
                  type: object
                description: Cards by UUID.
                type: object
              evictions:
                additionalProperties:
                  type: string
                description: Plain borrowers that have to leave, by pod UID.
                type: object
              runs:
                additionalProperties:
                  description: What the agent did with one pod of a flash job.
                  properties:
                    state:
                      enum:
                      - Restoring
                      - Running
                      - Stopping
                      - Killing
                      - Checkpointed
                      - Stopped
                      - Exited
                      type: string
                      description: 'Checkpointed: saved and ended. Stopped: ended unsaved by the agent. Exited:
                        ended by another cause.'
                    since:
                      description: When it entered that state.
                      format: date-time
                      type: string
                    reason:
                      type: string
                      description: Why it was suspended or stopped.
                    message:
                      description: The details of a failure.
                      type: string
                    restoredAt:
                      description: When its image was restored.
                      format: date-time
                      type: string
                    containerImage:
                      description: The container image that its checkpoint was taken in.
                      type: string
                    gpuParked:
                      description: 'Set while its GPU state is not wholly on the card: the bytes needed to bring
                        it back.'
                      minimum: 0
                      type: integer
                    gpuMoving:
                      description: Whether its GPU state is leaving the card or coming back right now.
                      type: boolean
                    parkedSince:
                      description: When its GPU state left the card.
                      format: date-time
                      type: string
                    parkedSeconds:
                      description: How long its GPU state was off the card before that.
                      type: integer
                    resumes:
                      description: How often it went on from a checkpoint in this pod.
                      type: integer
                  required:
                  - state
                  - since
                  type: object
                description: Pods of flash jobs by UID.
                type: object
            required:
            - reportedAt
            type: object
