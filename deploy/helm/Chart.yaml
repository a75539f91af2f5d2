apiVersion: v2
name: tailrace
description: Tail sampling for OpenTelemetry traces, with Kafka as the buffer
type: application
# `make dist` replaces both versions with the release's.
version: 0.0.0-dev
appVersion: v0.0.0-dev
kubeVersion: ">=1.30.0-0"
home: https://github.com/tailrace/tailrace
keywords: [opentelemetry, tracing, sampling, kafka]
