/* Writes the kernel of a chain in the words of kernels/chain.cuh. Operand k is `pk`, and source s has the value `vs`.
 */
#include "cuda/libraries/compiler.h"
#include "kernels/chain.h"
#include <stdio.h>
#include <stdlib.h>

static void write_link(FILE *text, dlr_link link, int n) {
    int sources[DLR_LINK_SOURCES];
    for (int k = 0; k < DLR_LINK_SOURCES; k++) {
        sources[k] = dlr_link_source(link, k < dlr_link_arity(link) ? k : 0);
        if (k < dlr_link_arity(link) && dlr_is_number_source(sources[k]))
            fprintf(text, "      dlr_cell<DLR_FLOAT64> v%d = {numbers.num[%d]};\n", sources[k],
                    sources[k] - DLR_FROM_NUMBER);
    }
    fprintf(text, "      auto v%d = dlr_as<dlr_dtype(%d)>(", DLR_FROM_LINK + n, link.dtype);
    if (link.kind == DLR_LINK_COPY)
        fprintf(text, "v%d);\n", sources[0]);
    else
        fprintf(text, "dlr_apply<dlr_function(%d), dlr_dtype(%d)>(v%d, v%d, v%d, given.one));\n", link.function,
                dlr_link_working_type(link), sources[0], sources[1], sources[2]);
}

static void write_kernel(FILE *text, const dlr_instr *instr) {
    dlr_chain chain = dlr_chain_of(instr);
    fputs("#include \"chain.cuh\"\n"
          "extern \"C\" __global__ void " DLR_CHAIN_KERNEL_NAME "(dlr_chain_arguments given) {\n"
          "  [[maybe_unused]] dlr_numbers numbers = dlr_live(given.numbers);\n",
          text);
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
        const dlr_view *view = *dlr_instr_operand((dlr_instr *)instr, k);
        if (view) fprintf(text, "  dlr_chain_operand<dlr_dtype(%d), %d> p%d(given);\n", view->dtype, k, k);
    }
    fputs("  DLR_FOR_EACH(pack, given.space.packs) {\n"
          "    dlr_chain_place place = dlr_locate(given.space, pack);\n",
          text);
    for (int k = 0; k < DLR_MAX_INPUTS && instr->in[k]; k++) fprintf(text, "    p%d.load(given.space, place);\n", k);
    fputs("    DLR_UNROLL for (int i = 0; i < DLR_CHAIN_WIDTH; i++) {\n", text);
    for (int k = 0; k < DLR_MAX_INPUTS && instr->in[k]; k++)
        fprintf(text, "      auto v%d = p%d.pack.at[i];\n", DLR_FROM_INPUT + k, k);
    for (int n = 0; n < chain.length; n++) write_link(text, chain.links[n], n);
    for (int k = 0; k < DLR_MAX_OUTPUTS && instr->out[k]; k++)
        fprintf(text, "      p%d.pack.at[i] = v%d;\n", DLR_MAX_INPUTS + k, DLR_FROM_LINK + chain.result[k]);
    fputs("    }\n", text);
    for (int k = 0; k < DLR_MAX_OUTPUTS && instr->out[k]; k++)
        fprintf(text, "    p%d.store(given.space, place);\n", DLR_MAX_INPUTS + k);
    fputs("  }\n}\n", text);
}

char *dlr_chain_source(const dlr_instr *instr) {
    char *source = NULL;
    size_t length;
    FILE *text = open_memstream(&source, &length);
    if (!text) return NULL;
    write_kernel(text, instr);
    bool failed = ferror(text);
    if (fclose(text) == 0 && !failed) return source;
    free(source);
    return NULL;
}
