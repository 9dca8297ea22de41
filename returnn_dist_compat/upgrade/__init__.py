"""What else the upgrade of torch, numpy and Python breaks. One file for each kind of break."""
