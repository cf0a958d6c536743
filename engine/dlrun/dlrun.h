/* dlrun's C interface. Include this file; its parts are not meant to be included alone.
 *
 * Errors. A call that fails returns NULL or a status other than DLR_OK and leaves the first error on its context.
 * Until dlr_clear_error() every op fails at once, so calls can be chained and checked at the end. The library never
 * prints or exits.
 *
 * Ownership. Ops borrow their inputs. A tensor that a call returns lives until the current scope ends; dlr_keep()
 * extends that.
 *
 * Meaning. Shapes, broadcasting, type promotion and numerics are PyTorch's. Dimensions and indices count from 0, and
 * negative ones from the end.
 *
 * Threads. A context and its tensors belong to one thread at a time.
 *
 * The parts hold plain C only, because LuaJIT's FFI reads them after the preprocessor (with DLR_FFI defined). */
#ifndef DLRUN_DLRUN_H
#define DLRUN_DLRUN_H

#include "dlrun/types.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "dlrun/core.h"

#include "dlrun/autograd.h"
#include "dlrun/devices.h"
#include "dlrun/dlpack.h"
#include "dlrun/indexing.h"
#include "dlrun/io.h"
#include "dlrun/lua.h"
#include "dlrun/math.h"
#include "dlrun/model.h"
#include "dlrun/nn.h"
#include "dlrun/optim.h"
#include "dlrun/parallel.h"
#include "dlrun/products.h"
#include "dlrun/profile.h"
#include "dlrun/random.h"
#include "dlrun/replicas.h"
#include "dlrun/views.h"

#include "dlrun/net.h"

#ifdef __cplusplus
}
#endif
#endif
