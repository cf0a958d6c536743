#if __has_include(<tensor.h>)
#error "dlrun's private headers are on its parent's search path"
#endif
