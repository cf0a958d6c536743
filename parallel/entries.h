/* The entries of a REPL, which all ranks run. A collective that fails in one spoils the rest of that entry, where
 * otherwise it would end the job. From the first entry's start, no wait between two entries counts as a stall.
 *
 * For the dlrun program, which declares these to the FFI in cli/repl/ranks.lua. */
#ifndef DLR_PARALLEL_ENTRIES_H
#define DLR_PARALLEL_ENTRIES_H

#include "dlrun/dlrun.h"

DLR_API void dlr_entry_begin(void);
/* Fails the collectives that still wait for this rank, waits until all ranks have come here, and makes every group
 * usable again. It fails only if the job has. */
DLR_API dlr_status dlr_entry_end(dlr_context *ctx);

#endif
