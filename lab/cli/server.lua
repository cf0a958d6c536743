-- `dlrun server`.
local Lab = require("lab")
local disk = require("lab.disk")
local refuse = require("lab.refuse")
local url = require("lab.url")
local verbs = require("lab.cli.verbs")

---@param options table
---@return lab.ServerOptions
local function check(options)
  local folders, hosts = {}, {}
  if (options.port or 0) > 65535 then refuse(400, "a port is at most 65535, got %d", options.port) end
  if type(options.tls_cert) ~= type(options.tls_key) then refuse(400, "--tls-cert and --tls-key go together") end
  for index, folder in ipairs(options.dir) do
    folders[index] = disk.kind(folder) == "folder" and disk.real_path(folder)
      or refuse(400, "there is no folder %s", folder)
  end
  for index, name in ipairs(options.allow_host) do
    hosts[index] = url.host_and_port(name) or refuse(400, "--allow-host takes a host's name, got '%s'", name)
  end
  return { host = options.host or "127.0.0.1", port = options.port or 8080, certificate_file = options.tls_cert,
    key_file = options.tls_key, allowed_hosts = hosts, shown_folders = folders }
end

---@param options table
local function serve(options)
  local settings, lab = check(options), Lab.open(options.lab)
  local has_users = lab.database:value("SELECT 1 FROM users WHERE active")
  lab:close()
  local server = require("lab.server").start(lab.folder, settings)
  print("Listening on " .. server.url)
  if not has_users then
    io.stderr:write("Nobody can sign in yet. Make a user with: ", require("lab.system").quote({ "dlrun", "user",
      "create", "NAME", "--admin", options.lab and "--lab", options.lab }), "\n")
  end
  server:run()
end

return verbs.single("server", "Serves a lab's pages and API. Each DIR is a plain --out folder to show too, or a folder "
  .. "of them. See docs/lab-server.md.", {
  arguments = { "DIR*" },
  flags = { verbs.LAB_FLAG, { "--port N", "Default: 8080. With 0, any that is free." },
    { "--host ADDRESS", "Where to listen. Default: 127.0.0.1. Any but a loopback address needs TLS." },
    { "--tls-cert FILE", "The certificate, then its chain, in PEM." }, { "--tls-key FILE", "Its key, in PEM." },
    { "--allow-host NAME...", "Another name that clients know the server by, such as a proxy's." } },
  run = serve,
})
