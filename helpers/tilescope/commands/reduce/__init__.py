"""`reduce`: the smallest kernel that keeps a finding, or the smallest sizes that keep a wrong answer."""
