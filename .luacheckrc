std = "luajit"
max_line_length = 120
exclude_files = { "build*/", "runs/", "shared/" }
self = false -- a method need not use `self`
files["spec/"] = { std = "+busted" }
