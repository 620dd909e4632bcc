"""The page that `agentvm runs open` writes: one HTML file that shows runs for review, and fetches nothing."""
