config:
  kafka:
    brokers: [kafka.streaming.svc:9092]
  backends:
    - endpoint: tempo.tracing.svc:4317
      tls: {insecure: true}
