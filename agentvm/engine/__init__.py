"""Everything that knows Pulumi's CLI, state, locks and URNs."""
