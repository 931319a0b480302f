# Every quarter of an hour, an agent takes reruns until none fits. Build the Dockerfile's agent
# target, push it to your registry, and put its name there under `image` below. Then:
#
#   kubectl create secret generic kledger-agent \
#     --from-literal KLEDGER_URL=https://ledger.example.com --from-literal KLEDGER_TOKEN="$(cat gpu-1.token)"
#   kubectl apply -f examples/clusters/agent-cronjob.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: kledger-agent # The runner's key and undelivered results, which must outlive a pod.
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: kledger-agent
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # An agent that fails has returned its rerun to the queue.
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001 # The image's user.
          volumes:
            - name: state
              persistentVolumeClaim:
                claimName: kledger-agent
          containers:
            - name: agent
              image: kernelledger-agent
              imagePullPolicy: IfNotPresent
              args: [agent, --device, cuda, --drain, --state-dir, /state]
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
              envFrom:
                - secretRef:
                    name: kledger-agent
              volumeMounts:
                - name: state
                  mountPath: /state
              resources:
                limits:
                  nvidia.com/gpu: 1
