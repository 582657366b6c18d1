# Reads an expression from each line, and prints it with a tab and what Ruby makes of it.
# With --all, the expressions are each method of methods.txt on sample values.
%w[base64 cgi date digest json openssl securerandom socket time uri zlib].each { |name| require name }
$VERBOSE = nil

def outcome(source)
  record = JSON.parse(File.read("#{__dir__}/record.json"))
  time = Time.at(1_700_000_000, 123_456_789, :nsec)
  tag = "kube.var.log.app"
  tag_parts = tag.split(".")
  tag_prefix = tag_parts.each_index.map { |last| tag_parts[..last].join(".") }
  tag_suffix = tag_parts.each_index.map { |first| tag_parts[first..].join(".") }
  eval(source).inspect
rescue StandardError => error
  "! #{error.class == Date::Error ? ArgumentError : error.class}"
end

RECEIVERS = ['nil', 'true', '7', '-7', '2.5', '-0.5', '""', '" Hé, a.b 12 \n"', '"a.b..c.."', '"-1_2.5e1x"',
             ':a', '[]', '[3, 1, 2, 1]', '["a", nil, ["b", 1]]', '{}', '{"a" => 1, "b" => nil}', '(1..3)',
             '/a(.)/', '"xab".match(/a(.)/)', 'time', 'time.to_datetime']
ARGUMENTS = ['nil', '0', '2', '-1', '1.5', '"a"', '"."', '""', '/[a.]/', '(1..-2)', '[1, "a"]', '{"a" => 2}']
BLOCKS = ['{ |a| a }', '{ |a, b| b }', '{ |a| a.to_s.size > 1 }']

def all_calls
  File.readlines("#{__dir__}/../methods.txt").grep_v(/^#/).flat_map do |line|
    name, classes, counts, *traits = line.split
    next [] if classes == "-" || name.end_with?("@")

    least, most = counts.split("-").map(&:to_i).minmax
    lists = (least..[most, 2].min).flat_map { |count| ARGUMENTS.repeated_permutation(count).to_a }
    blocks = (traits.any?(/block/) ? BLOCKS : []) + (traits.include?("needs_block") ? [] : [""])
    RECEIVERS.product(lists, blocks).filter_map do |receiver, list, block|
      next if list.size == 2 && !eval(receiver.sub("time", "Time.now")).respond_to?(name)

      call = case name
             when "[]" then "x[#{list.join(", ")}]"
             when "[]=" then "x[#{list[0]}] = #{list[1]}"
             when /^\W/ then "x #{name} #{list[0]}"
             else "x.#{name}(#{list.join(", ")}) #{block}"
             end
      "x = #{receiver}; y = (#{call}); #{traits.include?("changes") ? "[x, y]" : "y"}"
    end
  end
end

sources = ARGV.delete("--all") ? all_calls : ARGF.map { |line| line.chomp.split("\t").first }
sources.each { |source| puts "#{source}\t#{outcome(source)}" }
