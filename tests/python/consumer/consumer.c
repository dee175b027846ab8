#include <gemmd.h>
#include <stdio.h>

int main(void)
{
    double a[] = {1, 2, 3, 4}, d[4] = {0};
    gemmd_product product = gemmd_product_default();
    product.a = product.b = gemmd_view_of(a, GEMMD_F64, 2, 2);
    product.d = gemmd_view_of(d, GEMMD_F64, 2, 2);

    gemmd_client *client;
    if (gemmd_connect(NULL, &client) || gemmd_multiply(client, &product, NULL)) {
        fprintf(stderr, "%s\n", gemmd_last_error());
        return 1;
    }
    gemmd_disconnect(client);
    printf("%g %g %g %g\n", d[0], d[1], d[2], d[3]);
    return 0;
}
