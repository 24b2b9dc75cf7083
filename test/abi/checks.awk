# Turns abi.tsv into a C program that fails wherever the installed headers differ from it.
function check(condition) {
    print "    CHECK(" condition ");"
}

function same_type(expression, type) {
    check("__builtin_types_compatible_p(__typeof__(" expression "), " type ")")
}

BEGIN {
    FS = "\t"
    print "#include <ucp/api/device/ucp_host.h>"
    print "#include <ucp/api/ucpx.h>\n#include <ucs/debug/log_def.h>"
    print "#define CHECK(condition) failures += !(condition) && puts(\"differs: \" #condition)"
    print "int main(void)\n{\n    int failures = 0;"
}

$1 == "enum" { check($3 " == " $4) }
$1 == "macro" { check("(long)(" $2 ") == " $3) }
$1 == "function" { same_type($2, $3 "(" $4 ")") }
$1 == "type" && $3 > 0 { check("sizeof(" $2 ") == " $3 " && _Alignof(" $2 ") == " $4) }
$1 == "type" && $5 !~ /^(enum|struct|union)$/ { same_type($2, $5) }
$1 == "field" {
    member = "((" $2 " *)0)->" $5
    check("offsetof(" $2 ", " $5 ") == " $3 " && sizeof(" member ") == " $4)
    if ($6 !~ /^(struct|union)$/) {
        same_type(member, $6)
    }
}

END { print "    return failures != 0;\n}" }
