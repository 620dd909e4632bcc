"""The interface to Pulumi: its CLI, state, locks and URNs. No other package knows their details."""
