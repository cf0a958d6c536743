/* What the REPL needs of C. Each function pushes a table of functions, which the Lua file of the same name describes.
 */
#ifndef DLR_CLI_REPL_PARTS_H
#define DLR_CLI_REPL_PARTS_H

#include <lauxlib.h>
#include <stdbool.h>

/* `lua` is the main thread of the program's one interpreter. */
void push_interrupts(lua_State *lua);
void push_editor(lua_State *lua);
void push_job(lua_State *lua);

/* Readable from a Ctrl-C until interrupts_take(), so that a wait cannot miss one. */
int interrupts_descriptor(void);
/* Whether there has been a Ctrl-C since the last call. */
bool interrupts_take(void);

#endif
