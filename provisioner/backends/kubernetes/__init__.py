"""Pods of a Kubernetes cluster. One lease is one Job, and kubectl is the transport."""
