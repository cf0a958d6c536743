/* Initialisers, optimisers and gradient clipping. Part of dlrun.h. */
#ifndef DLRUN_OPTIM_H
#define DLRUN_OPTIM_H

#endif
