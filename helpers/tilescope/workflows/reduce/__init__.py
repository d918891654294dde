"""`reduce`: the smallest kernel that keeps a finding."""
