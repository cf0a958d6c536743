/* Matrix products and convolutions. Part of dlrun.h. */
#ifndef DLRUN_PRODUCTS_H
#define DLRUN_PRODUCTS_H

#endif
