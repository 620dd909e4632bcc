"""Tests that run the manual's examples as written, and check its pages against the code."""
