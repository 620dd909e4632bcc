"""The API tokens' rights on the node: their roles, their privileges and the pool that confines them."""
