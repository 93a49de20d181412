"""Reviewing labels: a workbook of the rows that a person should look at, and taking the edited file back."""
