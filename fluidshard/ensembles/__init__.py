"""`fs.ensemble`: many independent jobs under one launcher."""
