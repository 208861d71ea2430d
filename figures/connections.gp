# table: grid scale *busy/* cpu
width = 3.3; height = 1.5
load 'style.gnuplot'
set xlabel 'connections, at 20,000 calls/s' offset 0, 0.4
set ylabel 'server CPU, µs a call' offset 1, 0
set datafile missing '-'
set offsets 0.2, 0.2, 0, 0
set yrange [0:*]
set ytics 10
set key bottom center horizontal
stats data using 0 nooutput
plot for [column = 2:STATS_columns] data using 0:column:xtic(strcol(1)[1:strstrt(strcol(1), '-') - 1]) \
	with linespoints linetype column title columnhead(column)
