/* Joining, indexing and sorting. Part of dlrun.h. */
#ifndef DLRUN_INDEXING_H
#define DLRUN_INDEXING_H

#endif
