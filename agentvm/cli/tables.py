from agentvm.cli.output import print_table

__all__ = ["print_table"]
