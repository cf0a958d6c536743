/* Line editing by libedit. Many machines have that library and few its header, so it is opened at run time, and the
 * little that is used of its interface is declared here. */
#include "parts.h"
#include <dlfcn.h>
#include <errno.h>
#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>
#include <wchar.h>

enum { EL_PROMPT = 0, EL_EDITOR = 2, EL_BIND = 4, EL_ADDFN = 9, EL_HIST = 10, EL_GETCFN = 13 };
enum { EL_PREP_TERM = 16, EL_REFRESH = 20 };
enum { CC_NEWLINE = 1, CC_REFRESH = 4, CC_ERROR = 6, CC_REDISPLAY = 8 };
enum { H_SETSIZE = 1, H_ENTER = 10 };
enum { CONTROL_C = 3 };

typedef struct line_info {
    const char *buffer, *cursor, *end;
} line_info;

typedef struct history_event {
    int number;
    const char *text;
} history_event;

static struct {
    void *(*init)(const char *program, FILE *in, FILE *out, FILE *errors);
    int (*set)(void *editor, int option, ...);
    int (*set_wide)(void *editor, int option, ...);
    int (*source)(void *editor, const char *file);
    const char *(*gets)(void *editor, int *count);
    const line_info *(*line)(void *editor);
    int (*insert)(void *editor, const char *text);
    int (*insert_wide)(void *editor, const wchar_t *text);
    void (*resize)(void *editor);
    void *(*history_init)(void);
    int (*history)(void *history, history_event *event, int action, ...);
} libedit;

static void *editor, *history;
static locale_t text_locale;

/* The line that is being read. libedit's callbacks take no argument of ours. */
static struct {
    lua_State *lua; /* has the function that completes at index 2 */
    const char *prompt;
    bool is_cancelled, has_modes;
    struct termios modes;
} reading;

static volatile sig_atomic_t was_resized, was_resumed;

static bool load_libedit(void) {
    void *library = NULL;
#ifdef DLR_EDIT_LIBRARY
    library = dlopen(DLR_EDIT_LIBRARY, RTLD_NOW);
#endif
    if (!library) library = dlopen("libedit.so.2", RTLD_NOW); /* Debian's name */
    if (!library) library = dlopen("libedit.so.0", RTLD_NOW);
    const struct {
        const char *name;
        void *place;
    } symbols[] = {{"el_init", &libedit.init},        {"el_set", &libedit.set},
                   {"el_wset", &libedit.set_wide},    {"el_source", &libedit.source},
                   {"el_gets", &libedit.gets},        {"el_line", &libedit.line},
                   {"el_insertstr", &libedit.insert}, {"el_winsertstr", &libedit.insert_wide},
                   {"el_resize", &libedit.resize},    {"history_init", &libedit.history_init},
                   {"history", &libedit.history}};
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        void *address = library ? dlsym(library, symbols[i].name) : NULL;
        if (!address) return false;
        memcpy(symbols[i].place, (const void *)&address, sizeof address);
    }
    return true;
}

/* The user's encoding. Batch systems often leave it at ASCII, where libedit would drop all other characters. */
static locale_t choose_locale(void) {
    locale_t own = newlocale(LC_CTYPE_MASK, "", (locale_t)0);
    if (own && strcmp(nl_langinfo_l(CODESET, own), "ANSI_X3.4-1968") != 0) return own;
    if (own) freelocale(own);
    locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    return unicode ? unicode : LC_GLOBAL_LOCALE;
}

static void note_signal(int number) { *(number == SIGWINCH ? &was_resized : &was_resumed) = true; }

static void bracket_pastes(bool on) {
    fputs(on ? "\033[?2004h" : "\033[?2004l", stdout);
    fflush(stdout);
}

/* The next byte, CONTROL_C for an interrupt, or -1 at the end of the input. */
static int read_byte(void) {
    if (!reading.has_modes) reading.has_modes = tcgetattr(STDIN_FILENO, &reading.modes) == 0;
    for (;;) {
        if (was_resumed && editor) { /* after Ctrl-Z, from a shell that has set its own modes */
            tcsetattr(STDIN_FILENO, TCSADRAIN, &reading.modes);
            libedit.set(editor, EL_REFRESH);
            bracket_pastes(true);
        }
        if (was_resized && editor) libedit.resize(editor);
        was_resumed = was_resized = false;
        struct pollfd waits[] = {{STDIN_FILENO, POLLIN, 0}, {interrupts_descriptor(), POLLIN, 0}};
        int ready = poll(waits, 2, -1);
        if (interrupts_take()) return CONTROL_C;
        if (ready <= 0) continue;
        unsigned char byte;
        ssize_t count = read(STDIN_FILENO, &byte, 1);
        if (count == 1) return byte;
        if (count == 0 || (errno != EINTR && errno != EAGAIN)) return -1;
    }
}

static int read_character(void *unused, wchar_t *character) {
    (void)unused;
    mbstate_t state = {0};
    for (int byte; (byte = read_byte()) >= 0;) {
        size_t used = mbrtowc(character, &(char){(char)byte}, 1, &state);
        if (used == (size_t)-1) state = (mbstate_t){0};
        if (used <= 1) return 1;
    }
    return 0;
}

static const char *give_prompt(void *unused) { return (void)unused, reading.prompt; }

static unsigned char cancel(void *unused, int key) {
    (void)unused, (void)key;
    reading.is_cancelled = true;
    return CC_NEWLINE;
}

/* Takes in all up to the terminal's closing mark, so that its tabs and line ends are text and not keys. */
static unsigned char paste(void *unused, int key) {
    static const wchar_t closing[] = L"\033[201~";
    wchar_t text[2] = {0}, before = 0;
    for (size_t matched = 0; closing[matched] && read_character(unused, text) == 1;) {
        if (text[0] == CONTROL_C) return cancel(unused, key);
        matched = text[0] == closing[matched] ? matched + 1 : text[0] == closing[0];
        bool is_second_half = text[0] == L'\n' && before == L'\r';
        before = text[0];
        if (!matched && !is_second_half) libedit.insert_wide(editor, text[0] == L'\r' ? L"\n" : text);
    }
    return CC_REFRESH;
}

static unsigned char complete(void *unused, int key) {
    (void)unused, (void)key;
    lua_State *lua = reading.lua;
    const line_info *line = libedit.line(editor);
    lua_settop(lua, 2);
    lua_pushvalue(lua, 2);
    lua_pushlstring(lua, line->buffer, (size_t)(line->cursor - line->buffer));
    if (lua_pcall(lua, 1, 2, 0) != 0) return CC_ERROR;
    const char *addition = lua_tostring(lua, -2), *listing = lua_tostring(lua, -1);
    if (listing) printf("\n%s\n", listing);
    if (addition) libedit.insert(editor, addition);
    return listing ? CC_REDISPLAY : addition ? CC_REFRESH : CC_ERROR;
}

static void bind_keys(void) {
    static const char *const keys[][2] = {{"^I", "dlrun-complete"},      {"^C", "dlrun-cancel"},
                                          {"\033[200~", "dlrun-paste"},  {"^R", "em-inc-search-prev"},
                                          {"^W", "ed-delete-prev-word"}, {"\033[3~", "ed-delete-next-char"},
                                          {"\033[1;5C", "em-next-word"}, {"\033[1;5D", "ed-prev-word"},
                                          {"\033[1~", "ed-move-to-beg"}, {"\033[4~", "ed-move-to-end"}};
    libedit.set(editor, EL_EDITOR, "emacs");
    libedit.set(editor, EL_ADDFN, "dlrun-complete", "Complete a name", complete);
    libedit.set(editor, EL_ADDFN, "dlrun-cancel", "Drop the entry", cancel);
    libedit.set(editor, EL_ADDFN, "dlrun-paste", "Take in pasted text", paste);
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) libedit.set(editor, EL_BIND, keys[i][0], keys[i][1], NULL);
    libedit.source(editor, NULL);
}

static int open_editor(lua_State *lua) {
    int history_size = (int)luaL_checkinteger(lua, 1);
    if (!isatty(STDOUT_FILENO) || !load_libedit()) return 0;
    text_locale = choose_locale();
    locale_t earlier = uselocale(text_locale);
    history = libedit.history_init();
    editor = history ? libedit.init("dlrun", stdin, stdout, stderr) : NULL;
    if (editor) {
        libedit.history(history, &(history_event){0}, H_SETSIZE, history_size);
        libedit.set(editor, EL_HIST, libedit.history, history);
        libedit.set(editor, EL_PROMPT, give_prompt);
        libedit.set_wide(editor, EL_GETCFN, read_character);
        bind_keys();
        struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
        sigemptyset(&action.sa_mask);
        sigaction(SIGWINCH, &action, NULL);
        sigaction(SIGCONT, &action, NULL);
    }
    uselocale(earlier);
    lua_pushboolean(lua, editor != NULL);
    return 1;
}

static void edit_line(lua_State *lua) {
    int count;
    locale_t earlier = uselocale(text_locale);
    libedit.set(editor, EL_PREP_TERM, 1); /* before the prompt shows, or the terminal would echo keys too */
    bracket_pastes(true);
    const char *line = libedit.gets(editor, &count);
    bracket_pastes(false);
    uselocale(earlier);
    lua_pushstring(lua, line);
}

static void read_plain_line(lua_State *lua) {
    fputs(reading.prompt, stdout);
    fflush(stdout);
    luaL_Buffer line;
    luaL_buffinit(lua, &line);
    int byte = 0, count = 0;
    for (; byte != '\n' && (byte = read_byte()) >= 0 && byte != CONTROL_C; count++) luaL_addchar(&line, byte);
    luaL_pushresult(&line);
    reading.is_cancelled = byte == CONTROL_C;
    if (count == 0) lua_pushnil(lua);
}

static int read_line(lua_State *lua) {
    reading.lua = lua;
    reading.prompt = luaL_checkstring(lua, 1);
    luaL_checktype(lua, 2, LUA_TFUNCTION);
    reading.is_cancelled = reading.has_modes = false;
    was_resumed = false;
    interrupts_take();
    (editor ? edit_line : read_plain_line)(lua);
    lua_pushboolean(lua, reading.is_cancelled);
    return 2;
}

static int remember(lua_State *lua) {
    const char *entry = luaL_checkstring(lua, 1);
    if (!editor) return 0;
    locale_t earlier = uselocale(text_locale);
    libedit.history(history, &(history_event){0}, H_ENTER, entry);
    uselocale(earlier);
    return 0;
}

static int width(lua_State *lua) {
    struct winsize size;
    lua_pushinteger(lua, ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80);
    return 1;
}

void push_editor(lua_State *lua) {
    static const luaL_Reg functions[] = {
        {"open", open_editor}, {"read", read_line}, {"remember", remember}, {"width", width}, {NULL, NULL}};
    lua_newtable(lua);
    luaL_register(lua, NULL, functions);
}
