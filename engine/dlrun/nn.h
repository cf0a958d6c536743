/* Network ops and losses. Part of dlrun.h. */
#ifndef DLRUN_NN_H
#define DLRUN_NN_H

#endif
