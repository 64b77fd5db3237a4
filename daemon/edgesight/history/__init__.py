"""What has happened: a row for each visit, and totals for each hour."""
