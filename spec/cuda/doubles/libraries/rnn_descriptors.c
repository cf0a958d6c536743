/* The descriptors of the RNN API, and the sizes and places that follow from them. */
#include "rnn_double.h"

enum { LAYER_TAG = 0x726e6e01, DATA_TAG, TENSOR_TAG, DROPOUT_TAG };

struct cudnnDropoutStruct {
    int tag;
    bool set;
};

#define REQUIRE_LIVE(call, item, kind) REQUIRE_IN(call, (item) && (item)->tag == (kind), #item " is no such descriptor")
#define REQUIRE_SET(call, item, kind) \
    REQUIRE_IN(call, (item) && (item)->tag == (kind) && (item)->set, #item " is no such descriptor, or is not set")

#define LIFETIME(name, kind, parameter) \
    cudnnStatus_t cudnnCreate##name(cudnn##name##_t *(parameter)) { \
        ENTER(CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED); \
        *(parameter) = zeros(1, sizeof **(parameter)); \
        (*(parameter))->tag = kind; \
        dlr_double_add("live_objects", 1); \
        return CUDNN_STATUS_SUCCESS; \
    } \
    cudnnStatus_t cudnnDestroy##name(cudnn##name##_t(parameter)) { \
        REQUIRE_LIVE(__func__, parameter, kind); \
        dlr_double_add("live_objects", -1); \
        *(volatile int *)&(parameter)->tag = 0; \
        free(parameter); \
        return CUDNN_STATUS_SUCCESS; \
    }

LIFETIME(RNNDescriptor, LAYER_TAG, rnnDesc)
LIFETIME(RNNDataDescriptor, DATA_TAG, rnnDataDesc)
LIFETIME(TensorDescriptor, TENSOR_TAG, tensorDesc)
LIFETIME(DropoutDescriptor, DROPOUT_TAG, dropoutDesc)

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t dropoutDesc, cudnnHandle_t handle, float dropout,
                                        void *states, size_t stateSizeInBytes, unsigned long long seed) {
    (void)seed;
    ENTER(CUDNN_STATUS_EXECUTION_FAILED);
    check_handle(__func__, handle);
    REQUIRE_LIVE(__func__, dropoutDesc, DROPOUT_TAG);
    REQUIRE(dropout == 0 && !states && !stateSizeInBytes, "the double does not model dropout");
    dropoutDesc->set = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensorDesc, cudnnDataType_t dataType, int nbDims,
                                         const int dimA[], const int strideA[]) {
    ENTER(CUDNN_STATUS_NOT_SUPPORTED);
    REQUIRE_LIVE(__func__, tensorDesc, TENSOR_TAG);
    REQUIRE(nbDims == 3 && strideA[2] == 1 && strideA[1] == dimA[2] && strideA[0] == dimA[1] * dimA[2],
            "a state has three dimensions and is fully packed");
    *tensorDesc = (struct cudnnTensorStruct){TENSOR_TAG, true, dataType, {dimA[0], dimA[1], dimA[2]}};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t rnnDesc, cudnnRNNAlgo_t algo, cudnnRNNMode_t cellMode,
                                       cudnnRNNBiasMode_t biasMode, cudnnDirectionMode_t dirMode,
                                       cudnnRNNInputMode_t inputMode, cudnnDataType_t dataType,
                                       cudnnDataType_t mathPrec, cudnnMathType_t mathType, int32_t inputSize,
                                       int32_t hiddenSize, int32_t projSize, int32_t numLayers,
                                       cudnnDropoutDescriptor_t dropoutDesc, uint32_t auxFlags) {
    ENTER(CUDNN_STATUS_NOT_SUPPORTED);
    REQUIRE_LIVE(__func__, rnnDesc, LAYER_TAG);
    REQUIRE_SET(__func__, dropoutDesc, DROPOUT_TAG);
    REQUIRE(inputSize > 0 && hiddenSize > 0, "the sizes must be positive");
    REQUIRE((dataType == CUDNN_DATA_FLOAT || dataType == CUDNN_DATA_DOUBLE) && mathPrec == dataType,
            "the double models float and double, each computed in itself");
    REQUIRE(algo == CUDNN_RNN_ALGO_STANDARD && (cellMode == CUDNN_LSTM || cellMode == CUDNN_GRU) &&
                biasMode == CUDNN_RNN_DOUBLE_BIAS && dirMode == CUDNN_UNIDIRECTIONAL &&
                inputMode == CUDNN_LINEAR_INPUT && projSize == hiddenSize && numLayers == 1 && !auxFlags,
            "the double does not model this kind of network");
    if (refuses("recurrences")) return CUDNN_STATUS_NOT_SUPPORTED;
    bool tf32 = dataType == CUDNN_DATA_FLOAT && mathType != CUDNN_FMA_MATH;
    *rnnDesc =
        (struct cudnnRNNStruct){LAYER_TAG, true, tf32, dataType, cellMode == CUDNN_LSTM ? 4 : 3, inputSize, hiddenSize};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t rnnDataDesc, cudnnDataType_t dataType,
                                        cudnnRNNDataLayout_t layout, int maxSeqLength, int batchSize, int vectorSize,
                                        const int seqLengthArray[], void *paddingFill) {
    (void)paddingFill;
    ENTER(CUDNN_STATUS_NOT_SUPPORTED);
    REQUIRE_LIVE(__func__, rnnDataDesc, DATA_TAG);
    REQUIRE(maxSeqLength > 0 && batchSize > 0 && vectorSize > 0, "the sizes must be positive");
    REQUIRE(layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, "a padded layout needs CUDNN_RNN_PADDED_IO_ENABLED");
    for (int i = 0; i < batchSize; i++)
        REQUIRE(seqLengthArray[i] == maxSeqLength, "the double does not model unequal lengths");
    *rnnDataDesc = (struct cudnnRNNDataStruct){DATA_TAG, true, dataType, maxSeqLength, batchSize, vectorSize};
    return CUDNN_STATUS_SUCCESS;
}

/* ---- Sizes and places ---- */

/* No layout is promised, so this is one that nobody would guess: h's part comes first, and gaps follow the parts. */
int64_t piece_offset(const struct cudnnRNNStruct *layer, int linear, bool bias) {
    enum { GAP = 4 };
    int64_t units = layer->units, width = layer->gates * units, gate = linear % layer->gates;
    bool of_input = linear < layer->gates;
    int64_t start = of_input ? width * (units + 1) + GAP : 0, depth = of_input ? layer->inputs : units;
    return start + (bias ? width * depth + gate * units : gate * units * depth);
}

static size_t weight_bytes(const struct cudnnRNNStruct *layer) {
    int64_t end = piece_offset(layer, layer->gates - 1, true) + layer->units + 1;
    return (size_t)end * type_bytes(storage_type(layer->type));
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc, size_t *weightSpaceSize) {
    ENTER(CUDNN_STATUS_NOT_SUPPORTED);
    check_handle(__func__, handle);
    REQUIRE_SET(__func__, rnnDesc, LAYER_TAG);
    *weightSpaceSize = weight_bytes(rnnDesc);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc, int32_t pseudoLayer,
                                      size_t weightSpaceSize, const void *weightSpace, int32_t linLayerID,
                                      cudnnTensorDescriptor_t mDesc, void **mAddr, cudnnTensorDescriptor_t bDesc,
                                      void **bAddr) {
    ENTER(CUDNN_STATUS_BAD_PARAM);
    check_handle(__func__, handle);
    REQUIRE_SET(__func__, rnnDesc, LAYER_TAG);
    REQUIRE_LIVE(__func__, mDesc, TENSOR_TAG);
    REQUIRE_LIVE(__func__, bDesc, TENSOR_TAG);
    REQUIRE(pseudoLayer == 0 && linLayerID >= 0 && linLayerID < 2 * rnnDesc->gates, "there is no such linear layer");
    REQUIRE(weightSpace && weightSpaceSize >= weight_bytes(rnnDesc), "the weight space is too small");
    int units = rnnDesc->units, depth = linLayerID < rnnDesc->gates ? rnnDesc->inputs : units;
    int64_t element = (int64_t)type_bytes(storage_type(rnnDesc->type));
    *mDesc = (struct cudnnTensorStruct){TENSOR_TAG, true, rnnDesc->type, {1, units, depth}};
    *bDesc = (struct cudnnTensorStruct){TENSOR_TAG, true, rnnDesc->type, {1, units, 1}};
    *mAddr = (char *)weightSpace + piece_offset(rnnDesc, linLayerID, false) * element;
    *bAddr = (char *)weightSpace + piece_offset(rnnDesc, linLayerID, true) * element;
    return CUDNN_STATUS_SUCCESS;
}

recurrence read_recurrence(const char *call, cudnnHandle_t handle, cudnnRNNDescriptor_t layer, bool training,
                           cudnnRNNDataDescriptor_t x, cudnnRNNDataDescriptor_t y) {
    check_handle(call, handle);
    REQUIRE_SET(call, layer, LAYER_TAG);
    REQUIRE_SET(call, x, DATA_TAG);
    REQUIRE_IN(call, x->type == layer->type && x->size == layer->inputs, "x does not fit the network");
    if (y) {
        REQUIRE_SET(call, y, DATA_TAG);
        REQUIRE_IN(call, y->type == x->type && y->steps == x->steps && y->batch == x->batch && y->size == layer->units,
                   "y does not fit x and the network");
    }
    recurrence r = {*layer,
                    x->steps,
                    x->batch,
                    (int64_t)layer->gates * layer->units,
                    type_bytes(storage_type(layer->type)),
                    weight_bytes(layer)};
    size_t units = (size_t)(r.steps * r.batch * layer->units);
    r.work_bytes = training ? 1000 + units : 3000;       /* neither is always the larger */
    size_t values = (layer->gates == 3 ? 6 : 5) * units; /* as in the real library, which adds up to 300 bytes */
    if (training) r.reserve_bytes = values * r.element + 304 + (size_t)dlr_double_setting("RNN_RESERVE", 0);
    return r;
}

void check_state(const char *call, const recurrence *r, cudnnTensorDescriptor_t state) {
    REQUIRE_SET(call, state, TENSOR_TAG);
    REQUIRE_IN(call,
               state->type == r->layer.type && state->size[0] == 1 && state->size[1] == r->batch &&
                   state->size[2] == r->layer.units,
               "a state's descriptor does not fit x and the network");
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc, cudnnForwardMode_t fwdMode,
                                        cudnnRNNDataDescriptor_t xDesc, size_t *workSpaceSize,
                                        size_t *reserveSpaceSize) {
    ENTER(CUDNN_STATUS_NOT_SUPPORTED);
    recurrence r = read_recurrence(__func__, handle, rnnDesc, fwdMode == CUDNN_FWD_MODE_TRAINING, xDesc, NULL);
    *workSpaceSize = r.work_bytes;
    *reserveSpaceSize = r.reserve_bytes;
    return CUDNN_STATUS_SUCCESS;
}
