"""Text that must stay text."""

HOSTILE = '</div><img src=x onerror="alert(1)"><script>alert(1)</script> **b** [l](x) | `c` {{ 7*7 }} &amp; _i_'
