/* Networks in C. Part of dlrun.h.
 *
 * A network is a C function, and a dlr_net holds its parameters and buffers under PyTorch's keys. Each layer is called
 * with a name. The first call makes its entries, such as "fc.weight" and "fc.bias", in the sizes that its input asks
 * for, with PyTorch's initial values and on the default device. Later calls with that name use them. Entries are
 * float32, apart from counts. */
#ifndef DLRUN_NET_H
#define DLRUN_NET_H

typedef struct dlr_net dlr_net; /* a network's named tensors, its mode and its optimiser's state */

/* An empty one, which is used with this context only. */
DLR_API dlr_net *dlr_net_new(dlr_context *ctx);
/* Comes before dlr_context_free(). Accepts NULL. */
DLR_API void dlr_net_free(dlr_net *net);

/* Training or evaluation mode, for batch norm and a recurrent layer's dropout; pass it on to dlr_dropout(). It starts
 * on. The setter returns the earlier setting. Both accept NULL. */
DLR_API bool dlr_net_set_training(dlr_net *net, bool training);
DLR_API bool dlr_net_training(const dlr_net *net);

/* ---- Layers ----
 * Each is the PyTorch module of that name with its defaults, and takes its input as the op of that name does. A key has
 * at most 255 bytes. */

DLR_API dlr_tensor *dlr_net_linear(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x,
                                   int64_t out_features, bool bias);
/* Kernels are square. `options` may be NULL. */
DLR_API dlr_tensor *dlr_net_conv1d(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x,
                                   int64_t out_channels, int64_t kernel_size, bool bias,
                                   const dlr_conv_options *options);
DLR_API dlr_tensor *dlr_net_conv2d(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x,
                                   int64_t out_channels, int64_t kernel_size, bool bias,
                                   const dlr_conv_options *options);
DLR_API dlr_tensor *dlr_net_conv_transpose2d(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x,
                                             int64_t out_channels, int64_t kernel_size, bool bias,
                                             const dlr_conv_options *options);
DLR_API dlr_tensor *dlr_net_batch_norm(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x);
DLR_API dlr_tensor *dlr_net_group_norm(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x,
                                       int64_t num_groups);
/* Normalises over the last dimension. */
DLR_API dlr_tensor *dlr_net_layer_norm(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x);
DLR_API dlr_tensor *dlr_net_embedding(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *indices,
                                      int64_t num_embeddings, int64_t embedding_dim);
/* From 1 to 64 layers. Unless `state` is NULL, state[0] is the first h, or NULL for zeros, and receives the last one;
 * an LSTM's state[1] is the same for c. `options` may be NULL. */
DLR_API dlr_tensor *dlr_net_lstm(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x, int64_t hidden_size,
                                 int num_layers, const dlr_recurrent_options *options, dlr_tensor **state);
DLR_API dlr_tensor *dlr_net_gru(dlr_context *ctx, dlr_net *net, const char *name, dlr_tensor *x, int64_t hidden_size,
                                int num_layers, const dlr_recurrent_options *options, dlr_tensor **state);

/* For layers of your own: the entry `key`, which the net owns. A parameter starts normally distributed, or as `mean` if
 * `std` is 0. A buffer is saved but not trained. */
DLR_API dlr_tensor *dlr_net_parameter(dlr_context *ctx, dlr_net *net, const char *key, const int64_t *shape, int ndim,
                                      double mean, double std);
DLR_API dlr_tensor *dlr_net_buffer(dlr_context *ctx, dlr_net *net, const char *key, const int64_t *shape, int ndim,
                                   double value);

/* ---- Training ----
 * These update every parameter that has a gradient, and clear that gradient. The net keeps the optimiser's state, which
 * starts anew when the optimiser changes. After DLR_ERROR_MEMORY, a second call updates the rest. */

DLR_API dlr_status dlr_net_sgd_step(dlr_context *ctx, dlr_net *net, const dlr_sgd_options *options);
DLR_API dlr_status dlr_net_adam_step(dlr_context *ctx, dlr_net *net, const dlr_adam_options *options);

/* ---- Entries ---- */

/* Tensors by key, as dlr_save_tensors() and dlr_clip_grad_norm_() take them. */
typedef struct dlr_state_dict {
    const char *const *keys;
    dlr_tensor *const *tensors;
    int count;
} dlr_state_dict;

/* All entries, sorted by key; none if `net` is NULL. The arrays hold until the net is next passed to another call. */
DLR_API dlr_state_dict dlr_net_state_dict(const dlr_net *net);
/* One entry, for instance to freeze it or to fill it anew. */
DLR_API dlr_tensor *dlr_net_get(dlr_context *ctx, dlr_net *net, const char *key);
/* Copies and converts values. A net with entries needs exactly its keys and shapes, and else stays as it is; but
 * DLR_ERROR_MEMORY may leave it loaded in part. An empty net takes them all, and a layer that then misses one fails. */
DLR_API dlr_status dlr_net_load_state_dict(dlr_context *ctx, dlr_net *net, dlr_state_dict state);

/* These two are in the dlrun_io library, and take its formats. The optimiser's state is not saved. */
DLR_API dlr_status dlr_net_save(dlr_context *ctx, dlr_net *net, const char *path);
DLR_API dlr_status dlr_net_load(dlr_context *ctx, dlr_net *net, const char *path);

#endif
