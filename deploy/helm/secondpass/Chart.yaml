apiVersion: v2
name: secondpass
description: A fail-closed review gate for AI agents' actions, on Kafka.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
