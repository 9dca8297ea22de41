"""Starting a process group and adding gloo to it: a pure plan, and what applies it."""
