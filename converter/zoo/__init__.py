"""`tosa-convert zoo`: checks many models, their accuracy and their budgets."""
