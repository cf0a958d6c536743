/* Files. These calls are in the dlrun_io library. Part of dlrun.h. */
#ifndef DLRUN_IO_H
#define DLRUN_IO_H

#endif
