-- `luarocks --lua-version 5.1 make`, in a checkout, makes require("dl") work in luajit. See docs/install.md.
rockspec_format = "3.0"
package = "dlrun"
version = "dev-1"
source = { url = "git+file://." }
description = {
  summary = "A deep learning engine for LuaJIT, with PyTorch's names and numerics",
  license = "MIT",
}
supported_platforms = { "linux" }
dependencies = { "lua == 5.1", "argparse >= 0.7", "dkjson >= 2.5" }
build = {
  type = "cmake",
  variables = {
    CMAKE_INSTALL_PREFIX = "$(PREFIX)/dlrun",
    CMAKE_PREFIX_PATH = "$(SCRIPTS_DIR)/..", -- the tree, which holds argparse and dkjson
    DLR_ROCK_MODULES = "$(LUADIR)",
  },
  copy_directories = {},
}
