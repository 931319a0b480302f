# Every quarter of an hour, an agent takes reruns until none fits. Name your image below, then:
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
          volumes:
            - name: state
              persistentVolumeClaim:
                claimName: kledger-agent
          containers:
            - name: agent
              image: YOUR_IMAGE # With this package, its agent extra and libseccomp2.
              command: [kledger, agent, --device, cuda, --drain, --state-dir, /state]
              envFrom:
                - secretRef:
                    name: kledger-agent
              volumeMounts:
                - name: state
                  mountPath: /state
              resources:
                limits:
                  nvidia.com/gpu: 1
