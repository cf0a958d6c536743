/* The job behind a REPL of several ranks: a launcher in a session of its own, which the terminal's keys do not reach.
 */
#include "launcher/parts.h"
#include "parts.h"
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t launcher;
static int outgoing = -1, incoming = -1;

static int start(lua_State *lua) {
    int count = lua_gettop(lua), down[2], up[2];
    const char **command = lua_newuserdata(lua, ((size_t)count + 1) * sizeof *command);
    for (int i = 0; i < count; i++) command[i] = luaL_checkstring(lua, i + 1);
    command[count] = NULL;
    if (pipe2(down, O_CLOEXEC) != 0 || pipe2(up, O_CLOEXEC) != 0)
        return luaL_error(lua, "cannot make a pipe: %s", strerror(errno));
    signal(SIGCHLD, SIG_DFL);
    launcher = process_start(&(process_options){.command = (char *const *)command,
                                                .environment = environ,
                                                .streams = {down[0], up[1], up[1]},
                                                .channel = -1,
                                                .is_launcher = true});
    if (launcher < 0) return luaL_error(lua, "cannot start %s: %s", command[0], strerror(errno));
    close(down[0]);
    close(up[1]);
    outgoing = down[1];
    incoming = up[0];
    return 0;
}

/* If the job has ended, the next read tells. */
static int send_text(lua_State *lua) {
    size_t length;
    const char *text = luaL_checklstring(lua, 1, &length);
    void (*earlier)(int) = signal(SIGPIPE, SIG_IGN);
    while (length > 0) {
        ssize_t written = write(outgoing, text, length);
        if (written < 0 && errno != EINTR) break;
        if (written > 0) text += written, length -= (size_t)written;
    }
    signal(SIGPIPE, earlier);
    return 0;
}

static int receive(lua_State *lua) {
    static char text[1 << 16];
    struct pollfd waits[] = {{incoming, POLLIN, 0}, {interrupts_descriptor(), POLLIN, 0}};
    bool has_news = poll(waits, 2, (int)(luaL_checknumber(lua, 1) * 1000)) > 0 && waits[0].revents;
    ssize_t count = has_news ? read(incoming, text, sizeof text) : 0;
    if (has_news && count <= 0) return 0;
    lua_pushlstring(lua, text, (size_t)count);
    lua_pushboolean(lua, interrupts_take());
    return 2;
}

/* To the whole group, so that programs which the ranks have started stop too. */
static int interrupt(lua_State *lua) {
    (void)lua;
    kill(-launcher, SIGUSR2);
    return 0;
}

static int finish(lua_State *lua) {
    int status = 0;
    if (lua_toboolean(lua, 1)) kill(launcher, SIGINT);
    close(outgoing);
    while (waitpid(launcher, &status, 0) < 0 && errno == EINTR) continue;
    lua_pushinteger(lua, process_exit_status(status));
    return 1;
}

/* In a rank. What comes from the front end is then for receive() alone, and all output keeps one order. */
static int take_streams(lua_State *lua) {
    int requests = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (requests < 0 || nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 || dup2(STDOUT_FILENO, STDERR_FILENO) < 0)
        return luaL_error(lua, "cannot rearrange the standard streams: %s", strerror(errno));
    close(nothing);
    incoming = requests;
    return 0;
}

void push_job(lua_State *lua) {
    static const luaL_Reg functions[] = {{"start", start},     {"send", send_text},
                                         {"receive", receive}, {"interrupt", interrupt},
                                         {"finish", finish},   {"take_streams", take_streams},
                                         {NULL, NULL}};
    lua_newtable(lua);
    luaL_register(lua, NULL, functions);
}
