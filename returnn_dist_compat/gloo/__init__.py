"""NCCL's results from gloo. docs/other-programs.md lists the differences, and the versions that have them."""
