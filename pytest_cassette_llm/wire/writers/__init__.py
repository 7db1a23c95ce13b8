"""Write a scripted answer as a provider would send it. `table.py` lists the protocols."""
