"""What translated code calls as it runs. `staging` and `running` complete it, each in its own way."""
