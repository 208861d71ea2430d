# table: kinds profiles 5k/*,sat*/*
# table: kinds guest-profiles * instructions -batch
width = 6.9; height = 2
load 'style.gnuplot'
colours = '#56b4e9 #0072b2 #f0c442 #d55e00 #009e73 #cc79a7 #999999'
set style fill solid noborder
set style data histograms
set style histogram rowstacked
set boxwidth 0.75
set xtics scale 0 font small rotate by 40 right offset 0.6, 0
set yrange [0:*]
label(point, arm) = arm . ' ' . (point eq 'saturated' ? 'sat.' : point)
set multiplot layout 1, 2 margins 0.07, 0.82, 0.24, 0.96 spacing 0.065
set key at screen 0.995, screen 0.55 right center invert samplen 1 width -2
set ylabel 'host, % of samples' offset 1, 0
set yrange [0:100]
plot for [column = 3:9] data index 0 using column:xtic(label(strcol(1), strcol(2))) \
	linecolor rgb word(colours, column - 2) title columnhead(column)
unset key
set ylabel 'guest, 1,000 instr. a call' offset 0.5, 0
set yrange [0:*]
set ytics 10
plot for [column = 3:9] data index 1 using column:xtic(label(strcol(1), strcol(2))) \
	linecolor rgb word(colours, column - 2)
unset multiplot
